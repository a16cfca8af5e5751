noinst_HEADERS += tests/support/pattern.hpp tests/support/seeds.hpp

if HAVE_GTEST
check_LIBRARIES += tests/libsim.a
tests_libsim_a_SOURCES = \
  tests/sim/flow.cpp tests/sim/flow.hpp \
  tests/sim/job.cpp tests/sim/job.hpp \
  tests/sim/network.cpp tests/sim/network.hpp \
  tests/sim/node.cpp tests/sim/node.hpp

check_PROGRAMS += tests/unit/unit_tests
TESTS += tests/unit/unit_tests
tests_unit_unit_tests_SOURCES = \
  tests/support/test_main.cpp \
  tests/unit/job_test.cpp
tests_unit_unit_tests_LDADD = tests/libsim.a src/libcore.a $(GTEST_LIBS)
endif
