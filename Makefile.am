# One Makefile builds everything. Each folder's part is in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/tests $(LIBFABRIC_CPPFLAGS) $(CLI11_CPPFLAGS) \
  $(GTEST_CPPFLAGS) $(TOMLPLUSPLUS_CPPFLAGS) $(HWLOC_CPPFLAGS) $(JSON_CPPFLAGS)
src/cli/%.o tidy/%: AM_CPPFLAGS += -DRAILYARD_LIBDIR='"$(libdir)"' -DRAILYARD_BINDIR='"$(bindir)"'
AM_CXXFLAGS = -Wall -Wextra -pthread -fPIC -fvisibility=hidden $(RAILYARD_FLAGS)

noinst_HEADERS = include/nccl/common.hpp include/nccl/net.hpp include/nccl/tuner.hpp
bin_PROGRAMS =
noinst_LIBRARIES =
noinst_PROGRAMS =
check_LIBRARIES =
check_PROGRAMS =
TESTS =
EXTRA_DIST = LICENSE README.md autogen.sh docs scripts
PHONY_TARGETS =

include src/Makefile.inc
include src/cli/Makefile.inc
include packaging/Makefile.inc
include tests/Makefile.inc
include tests/gpu/Makefile.inc
include tests/softefa/Makefile.inc
include bench/Makefile.inc

# For scripts/lint.sh. Most of clang-tidy's time goes on system headers, so it reads each folder as one file. Its
# analyser follows includes only from a file with such a name, and would spend minutes on GoogleTest's macros.
TIDY_FILES = $(sort $(filter %.cpp,$(SOURCES)) $(FUZZ_TARGETS))
PHONY_TARGETS += tidy
tidy: $(addprefix tidy/,$(addsuffix UnifiedSource.cpp,$(sort $(dir $(TIDY_FILES)))))
tidy/%UnifiedSource.cpp:
	@$(MKDIR_P) $(@D)
	@printf '#undef main\n#define main main_%s  // NOLINT\n#undef LLVMFuzzerTestOneInput\n#define LLVMFuzzerTestOneInput fuzz_%s  // NOLINT\n#include "$(abs_srcdir)/$*%s.cpp"\n' \
	  $(foreach file,$(TIDY_FILES),$(if $(filter $*,$(dir $(file))),$(basename $(notdir $(file) $(file) $(file))))) >$@
	@clang-tidy --quiet --config-file=$(srcdir)/.clang-tidy $(if $(filter tests/%,$*),'--checks=-clang-analyzer-*') $@ -- \
	  -std=c++20 $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(MPI_CPPFLAGS) $(NCCL_CPPFLAGS) \
	  -Xclang -analyzer-config -Xclang max-nodes=20000 -fsized-deallocation \
	  -fno-caret-diagnostics; status=$$?; rm $@; exit $$status

.PHONY: $(PHONY_TARGETS)
