# As Kwon et al. 2021 set it for SAM.
rho: 0.1
