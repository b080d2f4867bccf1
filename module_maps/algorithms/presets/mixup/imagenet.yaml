# Zhang et al. 2018 found that 0.1 to 0.4 helps.
alpha: 0.2
