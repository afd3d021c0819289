"""Cross-products of rows, their Gram factors and their decompositions. Nothing here depends on a penalty."""
