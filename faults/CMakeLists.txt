# Each binary has a folder, and what two of them share is in common/. A file calls only files that come after it in
# its binary's list, so each list is also an order in which to read them. tests/native/test_structure.py checks that.
cmake_minimum_required(VERSION 3.18)
project(chaoskit_faults C)

# The preload library is written for glibc's stdio, and the supervisor needs the headers of Linux 5.6.
include(CheckCSourceCompiles)
check_c_source_compiles("#include <features.h>\nint main(void) { return __GLIBC__; }" HAS_GLIBC)
check_c_source_compiles([[
  #include <linux/openat2.h>
  #include <sys/ptrace.h>
  int main(void) { return sizeof(struct __ptrace_syscall_info); }]] HAS_RECENT_HEADERS)
if(NOT HAS_GLIBC)
  message(FATAL_ERROR "chaoskit needs glibc, and this compiler uses another C library, such as Alpine's musl. "
    "Install it on a system with glibc, such as Debian. From there it can test a static musl program.")
elseif(NOT HAS_RECENT_HEADERS)
  message(FATAL_ERROR "To compile chaoskit takes the headers of glibc 2.31 and Linux 5.6, and these are older. "
    "Install its manylinux wheel, which runs on glibc 2.28. `make wheels` builds that, on this machine too.")
endif()

set(CMAKE_C_STANDARD 11)
add_compile_definitions(_GNU_SOURCE)
# Assertions stay on in the Release build.
add_compile_options(-Wall -Wextra -Werror -UNDEBUG)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads)

add_executable(chaoskit-supervisor
  supervisor/main.c supervisor/view.c supervisor/loop.c supervisor/commands.c supervisor/launch.c supervisor/guarding.c
  supervisor/filter.c
  supervisor/tracer.c supervisor/watch.c supervisor/operation.c supervisor/proxy.c supervisor/shorten.c
  supervisor/scopes.c supervisor/service.c common/listener.c
  supervisor/aio.c supervisor/uring_batch.c supervisor/uring_open.c
  supervisor/uring_calls.c supervisor/uring_rings.c supervisor/uring_queue.c
  supervisor/perform.c supervisor/completion.c supervisor/holding.c
  common/fence.c supervisor/admission.c
  common/disk_status.c common/apply.c common/effect.c common/discard.c common/arrival.c common/content.c
  common/connection.c common/decode.c common/decode_names.c common/decode_content.c common/space.c
  common/operands.c common/locate_mapping.c common/locate.c common/translate.c common/calls.c
  supervisor/outside.c supervisor/stores.c supervisor/integrity.c supervisor/injection.c
  common/rules.c common/unflushed.c
  supervisor/tasks.c supervisor/registers.c supervisor/paused.c supervisor/process_tree.c supervisor/usage.c supervisor/proc.c
  common/peer_other.c common/hidden.c common/root.c common/pattern.c
  supervisor/control.c supervisor/trace_file.c supervisor/fatal.c common/shared.c)

add_library(chaoskit-preload MODULE
  preload/streams.c preload/free_space.c preload/composites.c preload/inheritance.c preload/wrappers.c
  preload/intercept.c preload/shortcut.c preload/operate.c preload/daemon.c preload/marked.c common/fence.c
  common/disk_status.c common/apply.c common/effect.c common/discard.c common/arrival.c common/content.c
  common/connection.c common/decode.c common/decode_names.c common/decode_content.c common/space.c
  common/operands.c common/locate_mapping.c common/locate.c common/translate.c common/calls.c
  common/rules.c common/unflushed.c preload/peer_self.c preload/memory.c common/hidden.c common/root.c common/pattern.c
  preload/trace_ring.c common/mappings_client.c common/outside_client.c common/client.c common/shared.c)
# A cancelled thread unwinds through the library, which needs -fexceptions.
target_compile_options(chaoskit-preload PRIVATE -fvisibility=hidden -ftls-model=initial-exec -fexceptions)
target_link_libraries(chaoskit-preload ${CMAKE_DL_LIBS})

add_executable(chaoskit-guard
  guard/main.c common/listener.c common/fence.c common/connection.c
  common/decode.c common/decode_names.c common/decode_content.c common/space.c
  common/operands.c common/locate_mapping.c common/locate.c common/translate.c common/calls.c
  common/unflushed.c common/peer_other.c common/hidden.c common/root.c common/pattern.c
  guard/trace_client.c common/mappings_client.c common/outside_client.c common/client.c common/shared.c)

add_library(chaoskit-stack MODULE stack/stack.c)
target_link_libraries(chaoskit-stack ${CMAKE_DL_LIBS})

function(sanitize target)
  target_compile_options(${target} PRIVATE ${ARGN} -fno-sanitize-recover=all -O1 -g)
  target_link_options(${target} PRIVATE ${ARGN})
endfunction()

option(SANITIZE "Build with ASan and UBSan, for the tests" OFF)
if(SANITIZE)
  sanitize(chaoskit-supervisor -fsanitize=address,undefined)
  sanitize(chaoskit-guard -fsanitize=address,undefined)
  # The library is loaded into programs that have no ASan runtime. It hands their NULL pointers on to libc.
  sanitize(chaoskit-preload -fsanitize=undefined -fno-sanitize=nonnull-attribute)
endif()

install(TARGETS chaoskit-supervisor chaoskit-guard chaoskit-preload chaoskit-stack DESTINATION chaoskit/interpose/native)
