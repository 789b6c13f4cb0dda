"""Gene set enrichment on arrays: rankings, gseapy's scores, and a test that allows for correlated genes."""
