EXTRA_DIST += tests/gpu/direct.sh tests/gpu/installed.sh tests/gpu/matrix.sh tests/gpu/packaged.sh tests/gpu/pins.toml tests/gpu/run.sh \
  tests/gpu/setup.sh tests/gpu/torch_collectives.py tests/gpu/torch_lifecycle.py
EXTRA_DIST += tests/gpu/hung_rank.py tests/gpu/why.sh

if HAVE_CUDA
if HAVE_NCCL
if HAVE_CLI11
noinst_PROGRAMS += tests/gpu/collectives
COLLECTIVES_FILES = \
  tests/gpu/choices.cpp tests/gpu/choices.hpp \
  tests/gpu/collectives.cpp \
  tests/gpu/gpu_rank.cpp tests/gpu/gpu_rank.hpp \
  tests/gpu/nccl_copy.cpp tests/gpu/nccl_copy.hpp \
  tests/gpu/restarts.cpp tests/gpu/restarts.hpp
if FAST_BUILD
nodist_tests_gpu_collectives_SOURCES = tests/gpu/unity.cpp
tests/gpu/unity.cpp: FILES = $(COLLECTIVES_FILES)
else
tests_gpu_collectives_SOURCES = $(COLLECTIVES_FILES)
endif
tests/gpu/%.o: private AM_CPPFLAGS += $(NCCL_CPPFLAGS)
tests_gpu_collectives_LDFLAGS = -rdynamic
tests_gpu_collectives_LDADD = tests/libsupport.a src/libcore.la $(CUDA_LIBS) -ldl
endif
endif
endif
