# The code of Brock et al. 2017 freezes the first layer at t0 = 0.8, cubed.
# Here that is where the ramp starts.
start: 0.512
level: 1.0
