# Tan and Le 2021: from 128 pixels to 300, through the whole run.
initial_scale: 0.4267
start: 0.0
end: 0.75
