"""Response distributions. To add one, subclass `Family` in a new module and list it in `FAMILIES`."""

from ridgekit.families.base import Family
from ridgekit.families.binomial import Binomial
from ridgekit.families.gaussian import Gaussian
from ridgekit.families.multinomial import Multinomial
from ridgekit.families.poisson import Poisson

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Binomial(), Poisson(), Multinomial())
}
