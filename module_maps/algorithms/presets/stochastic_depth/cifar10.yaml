# Huang et al. 2016: the last block survives half the time.
drop_rate: 0.5
