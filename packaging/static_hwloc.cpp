// What lets a distribution's libhwloc.a go into a shared library and need nothing more. packaging/Makefile.inc points
// the archive at the names below that start with `hwloc_own_`.
#include <cerrno>
#include <cstdio>

extern "C" {

// The archive is compiled for programs, so it takes the C library's variables to be in its own file.
std::FILE* hwloc_own_stdout = stdout;
std::FILE* hwloc_own_stderr = stderr;
char* hwloc_own_program_invocation_name = program_invocation_name;

// The host's hwloc plugins belong to another copy of hwloc. The PCI tree is read without them.
void* hwloc_own_dlopen(const char* /*file*/, int /*flags*/) { return nullptr; }

// hwloc asks udev only about disks, and is made to go on where udev does not start.
void* udev_new() { return nullptr; }
void* udev_unref(void* /*udev*/) { return nullptr; }
void* udev_device_new_from_subsystem_sysname(void* /*udev*/, const char* /*subsystem*/, const char* /*name*/) {
  return nullptr;
}
const char* udev_device_get_property_value(void* /*device*/, const char* /*key*/) { return nullptr; }
void* udev_device_unref(void* /*device*/) { return nullptr; }
}
