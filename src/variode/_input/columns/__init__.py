"""Labels, numbers, formulas and tables from `obs` and `obsm`."""
