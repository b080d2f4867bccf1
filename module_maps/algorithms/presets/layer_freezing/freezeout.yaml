# Brock et al. 2017: t0 = 0.8, cubed.
start: 0.512
level: 1.0
