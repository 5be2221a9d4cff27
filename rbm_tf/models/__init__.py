"""The base models of the ensemble: their interfaces, their resource budget, and one file each."""
