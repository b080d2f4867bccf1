# After Zhang 2019: max-pooling and strided convolutions, less the one on the image itself.
pooling: true
convolutions: true
