# Tan and Le 2019.
drop_rate: 0.2
