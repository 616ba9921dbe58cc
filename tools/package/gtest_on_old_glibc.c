// Debian's GoogleTest reads this variable of glibc 2.32. With zero, it takes the path that is safe for threads.
char single_threaded __asm__("__libc_single_threaded");
