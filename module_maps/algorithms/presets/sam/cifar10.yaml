# Foret et al. 2021.
rho: 0.05
