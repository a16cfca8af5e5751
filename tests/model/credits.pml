/* The credits of docs/protocol.md, for spin. tests/model/run.sh checks it.
 *
 * Two peers have BUFFERS receives each at one receiver. Any buffer may stay empty for ever, and the first peer may stop
 * at any moment. The completion queue must never overrun, and each message of the second peer must land.
 */
#define BUFFERS 3
#define ROOM 4
#ifdef NO_RESERVE
#define RESERVE 0
#else
#define RESERVE 2
#endif

/* The code's share is a sixteenth of what is left. */
#ifdef NO_SHARE
#define is_within_share(held, left) (left > 0)
#else
#define is_within_share(held, left) (held < left)
#endif

byte to_offer = ROOM - RESERVE;
byte to_grant = RESERVE;
byte offered[2];
byte granted[2];
byte queued;  /* Completions that the receiver has not read. */
bit is_stopped;

#define runs (peer == 1 || !is_stopped)

/* One buffer, with the steps of both ends. */
proctype buffer(bit peer) {
  bit has_credit;
  atomic {
    if
    :: is_within_share(offered[peer], to_offer) -> has_credit = 1; offered[peer]++; to_offer--
    :: else
    fi
  }
  if
  :: goto done
  :: skip  /* The sender has a message for it. */
  fi;
#ifndef NO_REQUEST
  if
  :: has_credit
  :: else ->
    if
    :: atomic { is_within_share(granted[peer], to_grant) -> granted[peer]++; to_grant-- }
    :: !runs -> goto done
    fi
  fi;
#endif
  if
  :: atomic { runs -> queued++; assert(queued <= ROOM) }
  :: !runs -> goto done
  fi;
  atomic {
    queued--;
    if
    :: has_credit -> offered[peer]--; to_offer++
#ifndef NO_REQUEST
    :: else -> granted[peer]--; to_grant++
#else
    :: else
#endif
    fi
  }
done:
  skip
}

init {
  byte count;
  atomic {
    for (count : 1 .. BUFFERS) { run buffer(0); run buffer(1) }
  }
  if
  :: is_stopped = 1
  :: skip
  fi
}
