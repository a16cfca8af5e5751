# One Makefile builds everything. Each folder's part is in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/tools -I$(srcdir)/tests $(LIBFABRIC_CPPFLAGS) $(CLI11_CPPFLAGS) \
  $(GTEST_CPPFLAGS) $(TOMLPLUSPLUS_CPPFLAGS) $(HWLOC_CPPFLAGS) $(JSON_CPPFLAGS) $(SODIUM_CPPFLAGS) $(FMT_CPPFLAGS) \
  $(HTTPLIB_CPPFLAGS)
tools/railyard/%.o tools/railyard/%.lo tidy/%: private AM_CPPFLAGS += -DRAILYARD_LIBDIR='"$(libdir)"' -DRAILYARD_BINDIR='"$(bindir)"'
AM_CXXFLAGS = -Wall -Wextra -pthread -fPIC -fvisibility=hidden $(RAILYARD_FLAGS)

noinst_HEADERS = include/nccl/common.hpp include/nccl/net.hpp include/nccl/rma.hpp include/nccl/tuner.hpp
bin_PROGRAMS =
noinst_LIBRARIES =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
check_LIBRARIES =
check_LTLIBRARIES =
check_PROGRAMS =
TESTS =
EXTRA_DIST = CHANGELOG.md LICENSE README.md autogen.sh docs examples scripts
PHONY_TARGETS =

# Every shared library here is opened by name, and nothing links it. Libtool builds it in .libs/, and a link puts it
# beside the programs, where they and the tests look for it.
MODULE_FLAGS = -avoid-version -shared
MODULES = $(execplugin_LTLIBRARIES:.la=.so) $(execsoftefa_LTLIBRARIES:.la=.so)
CHECK_MODULES = $(check_LTLIBRARIES:.la=.so)
$(MODULES) $(CHECK_MODULES): %.so: %.la
	@rm -f $@ && $(LN_S) .libs/$(@F) $@
all-local: $(MODULES)
check_DATA = $(CHECK_MODULES)
CLEANFILES = $(MODULES) $(CHECK_MODULES)

include src/Makefile.inc
include tools/railyard/Makefile.inc
include packaging/Makefile.inc
include tests/Makefile.inc
include tests/gpu/Makefile.inc
include tools/softefa/Makefile.inc
include bench/Makefile.inc

# Optimising these takes far longer than it saves. With a sanitizer that holds of all but the simulator, softefa and
# the code that fills and checks messages.
UNOPTIMISED = tests/unit/% tests/functional/% tests/softefa/%_test.cpp tests/gpu/% tests/support/child.cpp \
  tests/support/rank.cpp tests/support/test_main.cpp bench/net_bench.cpp $(UNOPTIMISED_COMMAND) $(UNOPTIMISED_IF_SANITIZED)
if SANITIZED
UNOPTIMISED_IF_SANITIZED = bench/% src/% tools/railyard/% tests/support/unity.cpp tests/support/fabric_spy.cpp
endif
objects_of = $(foreach suffix,.o .lo,$(patsubst %.cpp,%$(suffix),$(filter %.cpp,$(1))))
$(call objects_of,$(filter $(UNOPTIMISED),$(SOURCES))): private CXXFLAGS += -O0

# A precompiled header serves only files with the flags that it was made with.
EXTRA_DIST += include/precompiled.hpp
if FAST_BUILD
PRECOMPILED_FILES = $(filter-out src/base/fmt.cpp $(if $(SANITIZERS),,$(DATA_PATH_FILES)),$(sort $(SOURCES)))
OPTIMISED_OBJECTS = $(call objects_of,$(filter-out $(UNOPTIMISED),$(PRECOMPILED_FILES)))
UNOPTIMISED_OBJECTS = $(call objects_of,$(filter $(UNOPTIMISED),$(PRECOMPILED_FILES)))
$(OPTIMISED_OBJECTS): | optimised.hpp.gch
$(OPTIMISED_OBJECTS): private AM_CXXFLAGS += -Winvalid-pch -include optimised.hpp
$(UNOPTIMISED_OBJECTS): | unoptimised.hpp.gch
$(UNOPTIMISED_OBJECTS): private AM_CXXFLAGS += -Winvalid-pch -include unoptimised.hpp
unoptimised.hpp.gch: CXXFLAGS += -O0
optimised.hpp.gch unoptimised.hpp.gch: include/precompiled.hpp config.status
	$(AM_V_GEN)$(CXXCOMPILE) $(PRECOMPILE_FLAGS) -x c++-header -o $@ $<
CLEANFILES += optimised.hpp.gch unoptimised.hpp.gch

# A unity build: one file includes the others, which then share their instances of the engine's and JSON's templates.
UNITY_FILES = $(filter %/unity.cpp,$(SOURCES))
$(UNITY_FILES): Makefile
	@$(MKDIR_P) $(@D) && printf '#include "$(abs_srcdir)/%s"\n' $(filter %.cpp,$(FILES)) >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
CLEANFILES += $(UNITY_FILES)
endif

PHONY_TARGETS += check-programs
check-programs: all-am $(check_PROGRAMS) $(CHECK_MODULES)

# For scripts/lint.sh.
TIDY_FILES = $(sort $(filter-out %/unity.cpp,$(filter %.cpp,$(SOURCES) $(FUZZ_TARGETS) $(SIM_FILES) $(UNIT_TEST_FILES) \
  $(PLUGIN_TEST_FILES) $(COMMAND_FILES) $(ENGINE_USER_FILES) $(OFI_FILES) $(SUPPORT_FILES) $(DEVICE_FILES) \
  $(NET_BENCH_FILES) $(COLLECTIVES_FILES) $(PROBE_FILES) $(CORE_FILES) $(MACHINE_FILES) $(OTHER_PLUGIN_FILES) \
  $(FIT_FILES) $(JUDGE_FILES))))
# Each of these is read as one file, with all below it that is not listed itself. The slowest start first.
TIDY_FOLDERS = tools/railyard/ src/plugin/ tests/ src/ tests/functional/ src/ofi/ tools/softefa/gpu/ tools/softefa/preload/ \
  $(sort $(foreach file,$(TIDY_FILES),$(firstword $(subst /, ,$(file)))/))
tidy_files_of = $(filter-out $(addsuffix %,$(filter-out $(1),$(filter $(1)%,$(TIDY_FOLDERS)))),$(filter $(1)%,$(TIDY_FILES)))
PHONY_TARGETS += tidy
tidy: $(TIDY_FOLDERS:%=tidy/%UnifiedSource.cpp)
TIDY_FLAGS = -std=c++20 -Wall -Wextra -fsized-deallocation $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(MPI_CPPFLAGS) $(NCCL_CPPFLAGS)
tidy/%UnifiedSource.cpp: tidy/precompiled.pch
	@$(srcdir)/scripts/tidy.sh $@ '$(call tidy_files_of,$*)' $< $(TIDY_FLAGS)
tidy/precompiled.pch: include/precompiled.hpp config.status
	@$(MKDIR_P) tidy && clang++-22 $(TIDY_FLAGS) -fpch-instantiate-templates -x c++-header -o $@ $<
CLEANFILES += tidy/precompiled.pch

.PHONY: $(PHONY_TARGETS)
