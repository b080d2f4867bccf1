# Zhang 2019: every pooling and strided convolution but the first.
pooling: true
convolutions: true
