if HAVE_VERBS
bin_PROGRAMS += softefa
softefa_SOURCES = \
  tests/softefa/cuda.hpp \
  tests/softefa/device/crew.cpp tests/softefa/device/crew.hpp \
  tests/softefa/device/faults.cpp tests/softefa/device/faults.hpp \
  tests/softefa/device/gpu_memory.cpp tests/softefa/device/gpu_memory.hpp \
  tests/softefa/device/main.cpp \
  tests/softefa/device/memory.cpp tests/softefa/device/memory.hpp \
  tests/softefa/device/model.cpp tests/softefa/device/model.hpp \
  tests/softefa/device/objects.cpp tests/softefa/device/objects.hpp \
  tests/softefa/device/server.cpp tests/softefa/device/server.hpp \
  tests/softefa/device/wire.cpp tests/softefa/device/wire.hpp \
  tests/softefa/interface.hpp \
  tests/softefa/verbs/client.cpp tests/softefa/verbs/client.hpp
softefa_LDADD = src/libcore.a $(HWLOC_LIBS) -ldl

# It is loaded into programs such as mpirun, which have no sanitizer's runtime.
execsoftefadir = $(pkglibdir)
execsoftefa_PROGRAMS = libsoftefa.so
libsoftefa_so_SOURCES = \
  tests/softefa/verbs/client.cpp \
  tests/softefa/verbs/control.cpp \
  tests/softefa/verbs/efadv.hpp \
  tests/softefa/verbs/objects.hpp \
  tests/softefa/verbs/queues.cpp \
  tests/softefa/verbs/registration.cpp
libsoftefa_so_CXXFLAGS = $(AM_CXXFLAGS) -fno-sanitize=all -fvisibility=default
libsoftefa_so_LDFLAGS = -shared -Wl,-soname,libsoftefa.so \
  -Wl,--version-script,$(srcdir)/tests/softefa/verbs/exports.map
libsoftefa_so_LDADD = -ldl

# Its file name does not start with "lib", or ldconfig would offer it to every program as CUDA's driver.
execsoftefa_PROGRAMS += softefa-gpu.so
softefa_gpu_so_SOURCES = tests/softefa/gpu/driver.cpp tests/softefa/gpu/fabric_shim.cpp
softefa_gpu_so_CXXFLAGS = $(libsoftefa_so_CXXFLAGS)
softefa_gpu_so_LDFLAGS = -shared -Wl,-soname,libcuda.so.1
softefa_gpu_so_LDADD = -ldl

if HAVE_GTEST
check_PROGRAMS += tests/softefa/device_tests
tests_softefa_device_tests_SOURCES = tests/softefa/device_test.cpp tests/softefa/verbs/client.cpp
tests_softefa_device_tests_LDFLAGS = -Wl,-rpath,$(abs_builddir)
tests_softefa_device_tests_LDADD = libsoftefa.so tests/libcheck.a $(SUPPORT_LIBS) $(GTEST_LIBS)
endif
endif
AM_CPPFLAGS += $(VERBS_CPPFLAGS) -DSOFTEFA_BIN_DIR='"$(bindir)"' -DSOFTEFA_LIBRARY_DIR='"$(pkglibdir)"'
TESTS += tests/softefa/softefa.sh
EXTRA_DIST += tests/softefa/softefa.sh tests/softefa/verbs/exports.map
