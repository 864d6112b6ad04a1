/* The tools interface, on two ranks. With an argument, the settings are the real ones. */
#include "check.h"

enum { MESSAGES = 5, TAG = 41, FLOOD = 70000 };
static int rank, seen, freed;
static MPI_Count last, dropped;

static MPI_T_cvar_handle setting(const char *name) {
  MPI_T_cvar_handle handle;
  int index, count;
  CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS);
  MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
  CHECK(count <= MPI_MAX_INFO_VAL);
  return handle;
}

static MPI_T_pvar_handle meter(MPI_T_pvar_session session, const char *name, int class) {
  MPI_T_pvar_handle handle;
  int index, count;
  CHECK(MPI_T_pvar_get_index(name, class, &index) == MPI_SUCCESS);
  MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
  return handle;
}

static unsigned long long reading(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
  unsigned long long value;
  CHECK(MPI_T_pvar_read(session, handle, &value) == MPI_SUCCESS);
  return value;
}

/* Each variable and event is described, and is in exactly one category. */
static void catalogue(void) {
  int categories, total[3], listed[3] = {0}, members[2], events, indices[64], length;
  char text[8];
  MPI_T_category_get_num(&categories);
  MPI_T_cvar_get_num(&total[0]);
  MPI_T_pvar_get_num(&total[1]);
  MPI_T_event_get_num(&total[2]);
  for (int at = 0; at < categories; at++) {
    MPI_T_category_get_info(at, NULL, NULL, NULL, NULL, &members[0], &members[1], NULL);
    MPI_T_category_get_num_events(at, &events);
    MPI_T_category_get_cvars(at, 64, indices);
    for (int it = 0; it < members[0]; it++) CHECK(indices[it] == listed[0] + it);
    listed[0] += members[0], listed[1] += members[1], listed[2] += events;
  }
  CHECK(total[0] > 20 && total[1] > 20 && !memcmp(total, listed, sizeof total));
  for (int at = 0; at < total[1]; at++) {
    length = sizeof text;
    MPI_T_pvar_get_info(at, NULL, NULL, NULL, NULL, NULL, NULL, text, &length, NULL, NULL, NULL,
                        NULL);
    CHECK(strlen(text) == sizeof text - 1 && length == sizeof text);
  }
  CHECK(MPI_T_category_get_num_events(categories, &events) == MPI_T_ERR_INVALID_INDEX);
}

static void on_event(MPI_T_event_instance event, MPI_T_event_registration registration,
                     MPI_T_cb_safety safety, void *word) {
  MPI_Count elements[4], tag, now;
  int size;
  CHECK(word == &seen && MPI_T_event_copy(event, elements) == MPI_SUCCESS);
  MPI_T_event_read(event, 1, &tag);
  MPI_T_event_get_timestamp(event, &now);
  CHECK(tag == elements[1] && now >= last && MPI_Comm_size(WORLD, &size) == MPI_SUCCESS);
  last = now;
  seen += !elements[3] && tag == TAG && elements[0] == 1 && elements[2] == sizeof(int);
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *word) {
  freed += word == &freed;
}

static MPI_T_event_registration listen_to(const char *name, MPI_T_event_cb_function *callback) {
  MPI_T_event_registration registration;
  MPI_T_enum names;
  char element[16];
  int index, length = sizeof element;
  MPI_T_event_get_index(name, &index);
  MPI_T_event_get_info(index, NULL, NULL, NULL, NULL, NULL, NULL, &names, NULL, NULL, NULL, NULL);
  MPI_T_enum_get_item(names, 1, NULL, element, &length);
  CHECK(!strcmp(element, "tag"));
  MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration);
  MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, &seen,
                                callback);
  return registration;
}

/* Its first call causes more events than can wait. */
static void flood(MPI_T_event_instance event, MPI_T_event_registration registration,
                  MPI_T_cb_safety safety, void *word) {
  for (int at = 0, is_first = !seen++; is_first && at < FLOOD; at++)
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void on_dropped(MPI_Count count, MPI_T_event_registration registration, int source,
                       MPI_T_cb_safety safety, void *word) {
  dropped += count;
}

static void overflow(void) {
  MPI_T_event_registration registration = listen_to("message_sent", flood);
  seen = 0;
  MPI_T_event_set_dropped_handler(registration, on_dropped);
  MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_T_event_handle_free(registration, NULL, NULL);
  CHECK(dropped > 0 && seen + dropped == FLOOD + 1);
}

int main(int argc, char **argv) {
  char text[MPI_MAX_INFO_VAL];
  unsigned long long count;
  MPI_T_pvar_session session;
  MPI_Request requests[MESSAGES];
  int number, is_done;
  CHECK(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
  MPI_T_init_thread(MPI_THREAD_MULTIPLE, &number);
  CHECK(number == MPI_THREAD_MULTIPLE);
  catalogue();
  MPI_T_cvar_handle limit = setting("KEEL_EAGER_LIMIT");
  CHECK(MPI_T_cvar_write(limit, "large") == MPI_T_ERR_INVALID);
  MPI_T_cvar_read(limit, text);
  CHECK(!strcmp(text, "auto") && MPI_T_cvar_write(limit, "0") == MPI_SUCCESS);
  MPI_T_event_registration sends = listen_to("message_sent", on_event);
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_handle frames = meter(session, "frames_sent", MPI_T_PVAR_CLASS_COUNTER);
  MPI_T_pvar_handle waiting = meter(session, "unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  CHECK(MPI_T_cvar_write(limit, "1K") == MPI_T_ERR_CVAR_SET_NEVER);
  CHECK(MPI_T_pvar_start(session, waiting) == MPI_T_ERR_PVAR_NO_STARTSTOP);
  MPI_Barrier(WORLD);
  CHECK(reading(session, frames) == 0);
  MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
  for (int at = 0; rank == 0 && at < MESSAGES; at++)
    MPI_Isend(&rank, 1, MPI_INT, 1, TAG, WORLD, &requests[at]);
  if (rank == 0) {
    CHECK(seen == MESSAGES);
    /* With no eager limit left, a send waits for its receive. */
    MPI_Testall(argc > 1 ? MESSAGES : 0, requests, &is_done, MPI_STATUSES_IGNORE);
    CHECK(is_done == (argc == 1));
    MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_T_pvar_stop(session, frames);
    MPI_T_pvar_readreset(session, frames, &count);
    CHECK(count > MESSAGES && reading(session, frames) == 0);
    MPI_T_pvar_start(session, frames);
  } else {
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(reading(session, waiting) == MESSAGES);
    for (int at = 0; at < MESSAGES; at++)
      MPI_Recv(&number, 1, MPI_INT, 0, TAG, WORLD, MPI_STATUS_IGNORE);
    /* Until now nothing else may come. */
    MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
  }
  MPI_T_event_handle_free(sends, &freed, on_free);
  CHECK(freed == 1 && MPI_T_event_handle_free(sends, NULL, NULL) == MPI_T_ERR_INVALID_HANDLE);
  if (argc > 1 && rank == 1) overflow();
  MPI_Barrier(WORLD);
  finish();

  CHECK(reading(session, frames) > 0 && reading(session, waiting) == 0);
  CHECK(MPI_T_finalize() == MPI_SUCCESS && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
  MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
  CHECK(MPI_T_cvar_read(limit, text) == MPI_T_ERR_INVALID_HANDLE);
  CHECK(MPI_T_pvar_read(session, frames, &count) == MPI_T_ERR_INVALID_SESSION);
  return MPI_T_finalize();
}
