// bcryptprimitives.dll, which Rust's wheels take their random numbers from and Wine 8 lacks.
unsigned char SystemFunction036(void* data, unsigned long size);

__declspec(dllexport) int ProcessPrng(void* data, unsigned long long size) { return SystemFunction036(data, size); }

int DllMainCRTStartup(void) { return 1; }
