// Removed in torch 1.11.
#pragma GCC system_header
#if __has_include_next(<TH/TH.h>)
#include_next <TH/TH.h>
#else
#include <kernelfit/th.h>
#endif
