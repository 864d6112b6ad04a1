// The same program, through a C++ compiler.
#include "hello.c"
