# Ho et al. 2020.
decay: 0.9999
