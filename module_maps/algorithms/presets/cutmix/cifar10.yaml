# The code of Yun et al. 2019, as they run it on CIFAR-100.
alpha: 1.0
probability: 0.5
