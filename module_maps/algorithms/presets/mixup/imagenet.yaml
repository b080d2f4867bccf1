# Zhang et al. 2018.
alpha: 0.2
