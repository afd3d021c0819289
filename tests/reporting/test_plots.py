from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from glm_reference import FAMILIES, simulate_glm_data
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, stats

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError

PLOT_NAMES = ("trace", "selection", "mse", "vif", "collinearity", "intervals", "ellipses", "residuals")


def make_axes():
    return Figure((5, 3.5), layout="constrained").add_subplot()


def get_line_data(ax, label):
    (artist_match,) = (artist for artist in ax.lines if artist.get_label() == label)
    return artist_match.get_xydata().T


def get_mark_positions(ax):
    """Return the x-coordinates of the vertical lines, starting with the fit's k."""
    return [
        artist.get_xdata()[0] for artist in ax.lines if artist.get_transform() == ax.get_xaxis_transform()
    ]


def get_strings(texts):
    return [text.get_text() for text in texts]


def assert_legible(ax):
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.padded(2).contains(x, y) for box in boxes for x, y in box.corners())


def make_collinear_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 2 * rng.normal(size=(n, 1))
    return X, 3 * X[:, 0] - 2 * X[:, -1] + rng.normal(size=n)


class ReferenceRidge:
    """Ridge on the correlation scale, by inverting R + kI."""

    def __init__(self, table, response):
        centered = table - table.mean()
        self.y, x = centered.pop(response).to_numpy(), centered.to_numpy()
        self.names, self.column_norms = list(centered), np.linalg.norm(x, axis=0)
        self.z = x / self.column_norms
        self.r = self.z.T @ self.z

    def compute_inverse(self, k):
        return np.linalg.inv(self.r + k * np.eye(len(self.r)))

    def compute_slopes(self, k):
        return self.compute_inverse(k) @ self.z.T @ self.y

    def compute_covariance(self, k):
        return self.compute_inverse(k) @ self.r @ self.compute_inverse(k)

    def compute_df(self, k):
        return 1 + np.trace(self.compute_inverse(k) @ self.r)

    def compute_rss(self, k):
        return np.sum((self.y - self.z @ self.compute_slopes(k)) ** 2)


@pytest.fixture
def model(longley):
    return rk.fit(longley, "Employed")


@pytest.fixture
def reference(longley):
    return ReferenceRidge(longley, "Employed")


def test_trace_matches_reference_from_k_zero(model, reference):
    ax = model.plot.trace(make_axes())
    ks = get_line_data(ax, "GNP")[0]
    assert ks[0] == 0
    assert model.k in ks
    assert_allclose(
        [get_line_data(ax, name)[1] for name in reference.names],
        np.transpose([reference.compute_slopes(k) for k in ks]),
        1e-7,
    )
    assert_allclose(
        get_mark_positions(ax), [model.k, *(model.at(rule).k for rule in ("gcv", "hkb", "trace"))]
    )
    assert set(get_strings(ax.texts)) == {*reference.names, "k = 0.00179", "gcv", "hkb", "trace"}
    assert_legible(ax)


def test_labels_match_line_colors_and_order(model, reference):
    ax = model.plot.trace(make_axes())
    texts = sorted(
        (t for t in ax.texts if t.get_text() in reference.names), key=lambda t: t.get_position()[1]
    )
    assert get_strings(texts) == [reference.names[j] for j in np.argsort(reference.compute_slopes(0))]
    colors = {artist.get_label(): artist.get_color() for artist in ax.lines}
    assert [t.get_color() for t in texts] == [colors[name] for name in get_strings(texts)]


def test_t_ratios_against_degrees_of_freedom(model, reference):
    ks = get_line_data(model.plot.trace(make_axes(), rules="lw"), "Year")[0]
    ax = model.plot.trace(make_axes(), against="df", of="t", rules="lw")
    df, t = get_line_data(ax, "Year")
    assert_allclose(df, [reference.compute_df(k) for k in ks])
    assert_allclose(t, model.path(ks).t[:, -1])
    assert t[0] == pytest.approx(4.016, abs=1e-3)  # as R's lm gives it
    assert_allclose(get_mark_positions(ax), [model.edf, reference.compute_df(model.at("lw").k)])
    assert_legible(ax)


def test_marks_of_all_rules_are_legible(model):
    ax = model.plot.trace(Figure(layout="constrained").add_subplot(), rules=rk.RULES)
    assert_allclose(get_mark_positions(ax)[1:], model.compare_rules()["k"])
    assert_legible(ax)


def test_vif_plot_matches_reference(model, reference):
    ax = model.plot.vif(make_axes())
    ks, vif = get_line_data(ax, "GNP")
    assert_allclose(vif, [reference.compute_covariance(k)[1, 1] for k in ks], 1e-7)
    assert_legible(ax)


def test_selection_plot_draws_the_selection_curve(longley):
    model = rk.fit(longley, "Employed", k="cv")
    ax = model.plot.selection(make_axes())
    ks, values = ax.lines[0].get_xydata().T
    curve = model.curve.loc[ks].to_numpy()
    assert_allclose(values, curve[:, 0])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique([values - curve[:, 1], values + curve[:, 1]]))
    assert get_mark_positions(ax) == [model.k, model.k_1se]
    assert ax.get_ylim()[0] < model.curve.iloc[:, 0].min() < ax.get_ylim()[1]


def test_fixed_k_is_marked_on_gcv_curve(model, reference):
    ax = model.at(0.5).plot.selection(make_axes())
    ks, values = ax.lines[0].get_xydata().T
    assert_allclose(
        values, [16 * reference.compute_rss(k) / (16 - reference.compute_df(k)) ** 2 for k in ks], 1e-7
    )
    assert (ax.get_ylabel(), get_mark_positions(ax)) == ("GCV", [0.5])
    assert np.interp(0.5, ks, values) < ax.get_ylim()[1]


@pytest.mark.parametrize("ks", [[0, 0.01, 1], [0, *range(1, 60)]])
def test_user_candidates_are_all_drawn(model, ks):
    ax = model.at("gcv", ks=ks).plot.selection(make_axes())
    assert list(ax.lines[0].get_xdata()) == ks


def test_mse_plot_matches_reference_for_known_parameters(model, reference):
    beta = np.array([0.02, 0.01, -0.01, -0.01, 0.0, 0.5])
    ax = model.plot.mse(make_axes(), beta=beta, sigma2=2.0)
    ks, total = get_line_data(ax, "MSE")
    variance = np.array([2 * np.trace(reference.compute_covariance(k)) for k in ks])
    bias = np.array(
        [np.sum((k * reference.compute_inverse(k) @ (beta * reference.column_norms)) ** 2) for k in ks]
    )
    assert_allclose(
        [get_line_data(ax, "variance")[1], get_line_data(ax, "squared bias")[1]], [variance, bias], 1e-7
    )
    assert_allclose(total, variance + bias, 1e-7)
    assert get_mark_positions(ax)[1] == ks[total.argmin()]


def test_collinearity_plot_matches_reference(model, reference):
    ax = model.plot.collinearity(make_axes())
    assert_allclose(ax.collections[0].get_array(), reference.r)
    assert get_strings(ax.get_yticklabels()) == get_strings(ax.get_xticklabels()) == reference.names
    assert get_strings(ax.texts)[:6] == [f"VIF {v}" for v in ("136", "1789", "33.6", "3.59", "399", "759")]


def test_collinearity_plot_selects_dependent_columns():
    X = np.random.default_rng(1).normal(size=(500, 60))
    X[:, 50] = X[:, 7] + X[:, 30] + 0.01 * X[:, 50]
    ax = rk.fit(X, X[:, 0] + X[:, 1] ** 2).plot.collinearity(make_axes())
    displayed_columns = [int(name[1:]) for name in get_strings(ax.get_yticklabels())]
    assert {7, 30, 50} < set(displayed_columns)
    assert_allclose(ax.collections[0].get_array(), np.corrcoef(X[:, displayed_columns].T), atol=1e-9)


@pytest.mark.parametrize("method", ["ols", "hc3", "posterior"])
def test_interval_plot_matches_conf_int(model, reference, method):
    ax = model.plot.intervals(make_axes(), 0.9, method)
    order = np.argsort(-np.abs(reference.compute_slopes(model.k)))
    assert get_strings(ax.get_yticklabels()) == [reference.names[j] for j in order]
    assert_allclose(get_line_data(ax, "ridge")[0], reference.compute_slopes(model.k)[order])
    expected = (
        model.conf_int(0.9, method)[["lower", "upper"]].to_numpy()[1:] * reference.column_norms[:, None]
    )
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], expected[order])


def test_unidentified_slopes_have_no_interval():
    X, y = make_collinear_data(30, 3)
    ax = rk.fit(np.c_[X, X[:, 0]], y).plot.intervals(make_axes())
    names = get_strings(ax.get_yticklabels())
    assert {names[t.get_position()[1]] for t in ax.texts if t.get_text() == "not identified"} == {"x0", "x3"}
    assert {names[int(segment[0, 1])] for segment in ax.collections[0].get_segments()} == {"x1", "x2"}


def test_ellipses_are_covariance_contours(model, reference):
    ax, pair = model.plot.ellipses(make_axes(), ["Year", 1], level=0.8), [5, 1]
    for patch, k in zip(ax.patches, (0, model.k), strict=True):
        offsets = patch.get_xy() * reference.column_norms[pair] - reference.compute_slopes(k)[pair]
        precision = np.linalg.inv(
            reference.compute_covariance(k)[np.ix_(pair, pair)] * reference.compute_rss(0) / 9
        )
        assert_allclose(np.sum(offsets @ precision * offsets, axis=1), 2 * stats.f.ppf(0.8, 2, 9), 1e-7)


def test_default_pair_is_max_vif_column_and_most_correlated_estimate(model, reference):
    cov = reference.compute_covariance(0)
    partner = np.argsort(np.abs(cov[1]) / np.sqrt(np.diag(cov)))[-2]
    ax = model.plot.ellipses(make_axes())
    assert (ax.get_xlabel(), ax.get_ylabel()) == (
        "coefficient of GNP",
        f"coefficient of {reference.names[partner]}",
    )


def test_residuals_are_weighted_and_skip_zero_weights():
    (X, y), w = make_collinear_data(30, 3), np.arange(30.0)
    model = rk.fit(X, y, weights=w)
    expected = np.c_[model.predict(X), (y - model.predict(X)) * np.sqrt(w)][1:]
    assert_allclose(model.plot.residuals(make_axes()).collections[0].get_offsets(), expected)


def test_normal_quantiles_match_reference(model):
    points = model.plot.residuals(make_axes(), "normal").collections[0].get_offsets()
    expected = np.c_[stats.norm.ppf((np.arange(16) + 0.5) / 16), np.sort(model.influence()["standardized"])]
    assert_allclose(points, expected)


def test_large_data_is_binned_or_subsampled_and_retains_outlier():
    X, y = make_collinear_data(50_000, 2)
    y[17] += 40
    model = rk.fit(X, y, k=0)
    cells = model.plot.residuals(make_axes()).collections[0]
    assert cells.get_array().sum() == 50_000
    assert cells.get_offsets()[:, 1].max() == pytest.approx(model.residuals[17], abs=1)
    points = model.plot.residuals(make_axes(), "normal").collections[0].get_offsets()
    assert len(points) <= 400
    assert points[-1, 1] == pytest.approx(model.influence()["standardized"][17])


def test_wide_trace_labels_largest_slopes_only():
    model = rk.fit(*make_collinear_data(40, 3000), k=1.0)
    ax = model.plot.trace(make_axes(), rules=())
    (unlabeled,) = (artist for artist in ax.collections if isinstance(artist, LineCollection))
    ks = unlabeled.get_segments()[0][:, 0]
    at_k = model.path([1.0]).standardized[0]
    order = np.argsort(-np.abs(at_k))
    assert get_strings(ax.texts) == [*(f"x{j}" for j in order[:6]), "k = 1"]
    assert_allclose(np.array(unlabeled.get_segments())[:, ks == 1, 1].ravel(), at_k[order[6:]])
    assert_legible(ax)
    assert get_strings(model.plot.intervals(make_axes()).get_yticklabels()) == [f"x{j}" for j in order[:15]]


def make_edge_case_fits():
    X, y = make_collinear_data(24, 4)
    table = pd.DataFrame(X, columns=list("abcd")).assign(f=list("uvw") * 8, y=y)
    return {
        "k = 0": (lambda: rk.fit(X, y, k=0), set()),
        "infinite k": (lambda: rk.fit(X, y, k=np.inf), set()),
        "wide": (lambda: rk.fit(*make_collinear_data(8, 20)), {"ellipses"}),
        "rank deficiency and a constant": (lambda: rk.fit(np.c_[X, X[:, 0], np.ones(24)], y), set()),
        "factor, weights and groups": (
            lambda: rk.fit(table, "y", weights=np.arange(1, 25), groups=np.arange(24) // 3),
            set(),
        ),
        "one predictor": (lambda: rk.fit(X[:, :1], y[:, None]), {"collinearity", "ellipses"}),
        "constant predictors": (
            lambda: rk.fit(np.ones((24, 2)), y),
            {"selection", "vif", "collinearity", "ellipses"},
        ),
        "several targets": (lambda: rk.fit(X, np.c_[y, y**2]), set(PLOT_NAMES) - {"collinearity"}),
        "no spectrum": (
            lambda: rk.fit(sparse.eye_array(6001, format="csr"), np.sin(np.arange(6001)), k=1),
            set(PLOT_NAMES) - {"trace", "residuals"},
        ),
    }


@pytest.mark.parametrize(("fit", "unavailable"), make_edge_case_fits().values(), ids=make_edge_case_fits())
def test_each_plot_draws_or_raises_before_drawing(fit, unavailable):
    model = fit()
    for name in PLOT_NAMES:
        ax = make_axes()
        if name in unavailable:
            with pytest.raises(NotAvailableError):
                getattr(model.plot, name)(ax)
            assert not ax.has_data()
            continue
        assert getattr(model.plot, name)(ax) is ax
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
        if name in ("trace", "selection", "mse", "vif"):
            low, high = ax.get_xlim()
            assert get_mark_positions(ax)[0] == model.k or (
                np.isinf(model.k) and "k = ∞ →" in get_strings(ax.texts)
            )
            assert low < get_mark_positions(ax)[0] < high
        if name == "trace":
            assert_legible(ax)


def test_labels_are_rendered_literally():
    X, y = make_collinear_data(20, 3)
    model = rk.fit(pd.DataFrame(X, columns=["$\\bad{$", "_under", "a\x1b\n"]), pd.Series(y, name="$\\y$"))
    expected = {"$\\bad{$", "_under", "a\\x1b\\n"}
    for name in ("trace", "vif", "collinearity", "intervals", "ellipses", "residuals"):
        ax = getattr(model.plot, name)(make_axes())
        ax.figure.draw_without_rendering()  # as mathtext, these labels would not parse
        assert name in ("ellipses", "residuals") or expected <= set(
            get_strings([*ax.texts, *ax.get_yticklabels()])
        )
    ax = model.plot.trace(make_axes())
    assert len(ax.legend().get_texts()) == 3
    ax.figure.draw_without_rendering()
    with mpl.rc_context({"text.usetex": True}):
        assert not any(text.get_usetex() for text in model.plot.intervals(make_axes()).get_yticklabels())


def test_default_axes_belong_to_new_pyplot_figure(model):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    first, second = model.plot.vif(), model.plot.vif()
    assert first.figure is not second.figure is pyplot.gcf()
    pyplot.close(first.figure)
    pyplot.close(second.figure)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("trace", {"against": "lambda"}, "against must be 'k' or 'df'"),
        ("trace", {"of": "p"}, "of must be"),
        ("trace", {"rules": ["gvc"]}, "no rule 'gvc'"),
        ("ellipses", {"pair": ["GNP", "Yaer"]}, "Did you mean 'Year'"),
        ("ellipses", {"pair": ["GNP", 1]}, "two different"),
        ("ellipses", {"level": 95}, "level must"),
        ("residuals", {"against": "time"}, "against must"),
    ],
)
def test_invalid_options_are_rejected(model, plot, options, message):
    with pytest.raises(InputError, match=message):
        getattr(model.plot, plot)(make_axes(), **options)


def test_inapplicable_requested_rule_raises():
    with pytest.raises(NotAvailableError, match=r"'hkb' needs .* more rows"):
        rk.fit(*make_collinear_data(8, 20)).plot.trace(make_axes(), rules="hkb")


def test_trace_ends_at_up_to(longley):
    ax = rk.fit(longley, "Employed").plot.trace(Figure().subplots(), up_to=0.1)
    assert 0.1 <= ax.get_xlim()[1] < 0.12


def test_profile_parses_positions_from_names():
    X, y = make_collinear_data(30, 5)
    model = rk.fit({f"nm{910 - 2.5 * j}": X[:, j] for j in range(5)}, y, k=0.1)
    assert_allclose(
        model.plot.profile(make_axes()).lines[-1].get_xydata().T, [900 + 2.5 * np.arange(5), model.coef[::-1]]
    )
    assert_allclose(
        model.plot.profile(make_axes(), [1, 2, 3, 5, 4]).lines[-1].get_ydata(), model.coef[[0, 1, 2, 4, 3]]
    )
    with pytest.raises(rk.RidgeError, match="each of 5 slopes"):
        model.plot.profile(make_axes(), [1, 2])


def test_scores_are_sorted_by_held_out_r2():
    X, y = make_collinear_data(30, 5)
    Y = y[:, None] + y.std() * np.random.default_rng(0).normal(size=(30, 3)) * [1, 0.1, 5]
    model = rk.fit(X, Y, k=0.1)
    *_, training, held_out = model.plot.scores(make_axes()).lines
    assert_allclose(held_out.get_ydata(), model.loo_r2[[1, 0, 2]])
    assert_allclose(training.get_ydata(), model.r2[[1, 0, 2]])


@pytest.mark.parametrize("family", FAMILIES)
def test_glm_plots_match_path_and_reject_least_squares_plots(family):
    model = rk.fit(*simulate_glm_data(family, p=3), family=family)
    label = model.path([1.0]).labels[-1]
    ks, slopes = get_line_data(model.plot.trace(make_axes(), "k", 10.0), label)
    assert ks[-1] == pytest.approx(10.0)
    assert_allclose(slopes, model.path(ks).standardized.reshape(len(ks), -1)[:, -1])
    assert get_mark_positions(model.plot.trace(make_axes(), "df")) == [model.edf]
    assert get_mark_positions(model.plot.selection(make_axes()))[0] == model.k
    for name in ("mse", "vif", "ellipses", "residuals", "profile"):
        with pytest.raises(NotAvailableError, match="defined for least squares"):
            getattr(model.plot, name)(make_axes())


def test_glm_interval_plot_is_per_standard_deviation():
    X, y = simulate_glm_data("binomial", p=3)
    model = rk.fit(X, y, family="binomial")
    ax, order = model.plot.intervals(make_axes()), np.argsort(-np.abs(model.coef) * X.std(axis=0))
    expected = model.conf_int()[["lower", "upper"]].to_numpy()[1:] * X.std(axis=0)[:, None]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], expected[order])
