# The code of Izmailov et al. 2018: once an epoch, from epoch 161 of 200.
start: 0.8
every: 0.005
