# One Makefile builds everything. Each folder's part is in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/tests $(LIBFABRIC_CPPFLAGS) $(CLI11_CPPFLAGS) \
  $(GTEST_CPPFLAGS)
AM_CXXFLAGS = -Wall -Wextra -pthread -fPIC -fvisibility=hidden $(RAILYARD_FLAGS)

noinst_HEADERS = include/nccl/common.hpp include/nccl/net.hpp
noinst_LIBRARIES =
noinst_PROGRAMS =
check_LIBRARIES =
check_PROGRAMS =
TESTS =
EXTRA_DIST = LICENSE README.md autogen.sh docs scripts
PHONY_TARGETS =

include src/Makefile.inc
include tests/Makefile.inc
include tests/gpu/Makefile.inc
include bench/Makefile.inc

# scripts/lint.sh calls this.
PHONY_TARGETS += tidy
tidy: $(addprefix tidy/,$(sort $(filter %.cpp,$(SOURCES))))
tidy/%:
	@clang-tidy --quiet $(srcdir)/$* -- -std=c++20 $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(MPI_CPPFLAGS) $(NCCL_CPPFLAGS) \
	  $(HWLOC_CPPFLAGS) -fsized-deallocation -fno-caret-diagnostics

.PHONY: $(PHONY_TARGETS)
