# Hu et al. 2018.
reduction: 16
