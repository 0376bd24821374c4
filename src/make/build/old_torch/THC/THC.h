// Removed in torch 1.11.
#pragma GCC system_header
#if __has_include_next(<THC/THC.h>)
#include_next <THC/THC.h>
#else
#include <THC/THCGeneral.h>
#endif
