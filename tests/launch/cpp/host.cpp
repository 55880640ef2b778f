// Usage: host KERNEL ADDING_LIBRARY (add | call) OTHER_LIBRARY
#include <dlfcn.h>
#include <rawguard/signature.h>

#include <cstdio>

template <class Function>
Function* load(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_NOW | RTLD_LOCAL), name));
}

int main(int, char** arguments) {
  using Add = void(rawguard::KernelTable&, const std::string&);
  using Call = long(const rawguard::KernelTable&, const std::string&);
  rawguard::KernelTable table;
  const std::string name = arguments[1];
  load<Add>(arguments[2], "add_kernel")(table, name);
  try {
    if (std::string(arguments[3]) == "add") load<Add>(arguments[4], "add_kernel")(table, name);
    std::printf("%ld", load<Call>(arguments[4], "call_kernel")(table, name));
  } catch (const rawguard::SignatureError& error) {
    std::printf("%s", error.what());
  }
}
