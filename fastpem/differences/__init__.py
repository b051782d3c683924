"""How the data differ from the simulation as given: the statistic behind `agreement`."""
