# One Makefile builds everything. Each folder's part is in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/tools -I$(srcdir)/tests $(LIBFABRIC_CPPFLAGS) $(CLI11_CPPFLAGS) \
  $(GTEST_CPPFLAGS) $(TOMLPLUSPLUS_CPPFLAGS) $(HWLOC_CPPFLAGS) $(JSON_CPPFLAGS) $(SODIUM_CPPFLAGS) $(FMT_CPPFLAGS)
tools/railyard/%.o tidy/%: AM_CPPFLAGS += -DRAILYARD_LIBDIR='"$(libdir)"' -DRAILYARD_BINDIR='"$(bindir)"'
AM_CXXFLAGS = -Wall -Wextra -pthread -fPIC -fvisibility=hidden $(RAILYARD_FLAGS)

noinst_HEADERS = include/nccl/common.hpp include/nccl/net.hpp include/nccl/tuner.hpp
bin_PROGRAMS =
noinst_LIBRARIES =
noinst_PROGRAMS =
check_LIBRARIES =
check_PROGRAMS =
TESTS =
EXTRA_DIST = CHANGELOG.md LICENSE README.md autogen.sh docs examples scripts
PHONY_TARGETS =

include src/Makefile.inc
include tools/railyard/Makefile.inc
include packaging/Makefile.inc
include tests/Makefile.inc
include tests/gpu/Makefile.inc
include tools/softefa/Makefile.inc
include bench/Makefile.inc

# With a sanitizer, optimising takes longer than it saves except where messages flow.
if SANITIZED
bench/%.o src/base/%.o src/platform/%.o src/tuner/%.o tools/railyard/%.o: CXXFLAGS += -O0
endif

PHONY_TARGETS += check-programs
check-programs: all-am $(check_PROGRAMS)

# For scripts/lint.sh.
TIDY_FILES = $(sort $(filter %.cpp,$(SOURCES)) $(FUZZ_TARGETS))
PHONY_TARGETS += tidy
tidy: $(addprefix tidy/,$(addsuffix UnifiedSource.cpp,$(sort $(dir $(TIDY_FILES)))))
tidy/%UnifiedSource.cpp:
	@$(srcdir)/scripts/tidy.sh $@ '$(foreach file,$(TIDY_FILES),$(if $(filter $*,$(dir $(file))),$(basename $(notdir $(file)))))' \
	  $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(MPI_CPPFLAGS) $(NCCL_CPPFLAGS)

.PHONY: $(PHONY_TARGETS)
