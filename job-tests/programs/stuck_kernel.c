/* Preloaded, this makes listing the network interfaces hang, as a call into a wedged driver does. */
#include <unistd.h>

int getifaddrs(void *list) {
  for (;;) pause();
}
