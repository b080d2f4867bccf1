# Szegedy et al. 2016.
smoothing: 0.1
