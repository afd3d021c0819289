"""The penalty: factors, changes of basis, bands and bounds."""
