# Yun et al. 2019.
alpha: 1.0
probability: 0.5
