# DeepSpeed's settings for Li et al. 2022: lengths from 8, in multiples of 8.
initial_length: 8
multiple: 8
