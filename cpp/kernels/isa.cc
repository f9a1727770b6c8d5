namespace ortgen::kernels {}
