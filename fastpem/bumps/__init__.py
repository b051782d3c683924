"""The search for the strongest bump in a labelling of the pool, which gives the test statistic."""
