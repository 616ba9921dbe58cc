// A library whose data is registered when it is unloaded.
__attribute__((visibility("default"))) char buffer[1 << 16];
