# Izmailov et al. 2018: once an epoch over the last quarter, here of 200 epochs.
start: 0.75
every: 0.005
