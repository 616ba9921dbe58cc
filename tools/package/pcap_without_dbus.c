// Keeps libpcap.a's capture of D-Bus messages, and with it libdbus and libsystemd, out of the tarball.
#include <stddef.h>

int dbus_findalldevs(void* devices, const char* error) {
    (void)devices;
    (void)error;
    return 0;
}

void* dbus_create(const char* device, const char* error, int* is_ours) {
    (void)device;
    (void)error;
    *is_ours = 0;
    return NULL;
}
