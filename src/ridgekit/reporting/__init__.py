"""The presentation of results: the summary, the coefficient table, plots and the HTML report."""
