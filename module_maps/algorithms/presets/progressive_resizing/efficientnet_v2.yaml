# After Tan and Le 2021: from 128 pixels of 300, and full size for the last quarter.
# They grow in four stages and strengthen their regularization too; this grows steadily.
initial_scale: 0.4267
start: 0.0
end: 0.75
