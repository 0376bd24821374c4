// torch's own header, and the name that TORCH_CHECK had before 1.5.
#pragma GCC system_header
#include_next <c10/util/Exception.h>

#ifndef AT_CHECK
#define AT_CHECK TORCH_CHECK
#endif
