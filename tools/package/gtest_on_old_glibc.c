// Debian's GoogleTest reads this variable of glibc 2.32. Zero makes it take care of threads.
char single_threaded __asm__("__libc_single_threaded");
