// Knows nothing of cairnn: it loads the shared object that it is given, leaves the working
// directory, and calls the object.

#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char** argv) {
  void* guest = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (guest == nullptr || chdir("/") != 0) return 2;
  return reinterpret_cast<int (*)()>(dlsym(guest, "run_guest"))();
}
