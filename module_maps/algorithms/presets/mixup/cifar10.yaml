# Zhang et al. 2018.
alpha: 1.0
