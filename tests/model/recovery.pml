/* The recovery protocol of docs/failover.md, for spin. tests/model/run.sh checks it.
 *
 * PEERS senders share one receiver's two sinks. Each sends its messages into one buffer, eager or as stripes, and may
 * abort. Writes and packets get lost, writes land at any later time, and a fence may be asked for with no need.
 * Assertions guard the buffer. A state in which something waits for ever is an invalid end state.
 * Time is left out: `timeout` stands for every timer.
 */
#define RAILS 2
/* The first peer has the longer script. Any other has one message of one stripe. */
#define MESSAGES_OF(p) (p == 0 -> MESSAGES : 1)
#define STRIPES_OF(p) (p == 0 -> 2 : 1)

mtype = { advert, eager, landed, fence, fenced, bye, idle, queued, may_land, settled, moving, lost, taken };

byte faults = FAULTS;  /* Losses, needless fences and aborts that are left. */

/* A connection's packets in one direction. Each is kept until it is acknowledged, and `first` says how far the oldest
 * has got. Later ones may overtake it on the wire, but they wait for their turn. */
typedef Stream {
  chan kept = [8] of { mtype, byte, byte };
  mtype first = moving
}

/* One attempt at a stripe. An earlier one may still be on its way. */
typedef Write { bit exists; bit rail; byte epoch; byte message }
typedef Stripe {
  mtype state = idle;
  bit rail;
  byte epoch;
  bit has_asked;
  Write attempt[2];
  bit is_queued;  /* Its completion is in the receiver's queue. */
  bit queued_on;
  bit is_counted;
  bit is_untold
}

typedef Peer {
  Stream out;
  Stream back;
  Stripe stripe[2];
  /* The sender's. */
  byte sending;
  byte adverts;
  byte known_epoch[RAILS];
  byte writes_started;
  bit has_aborted;
  bit has_said_bye;
  /* The receiver's. */
  byte receiving;
  bit is_open;
  byte parked;
  byte writes_landed;
  byte peers_writes;
  bit has_heard_bye;
  bit is_freed
}

Peer peer[PEERS];
byte epoch[RAILS];
bit is_asked[RAILS];
bit is_closed[RAILS];

#define P peer[p]
#define K peer[p].stripe[k]
#define is_quiet (P.stripe[0].state == idle && P.stripe[1].state == idle)
#define can_take(stream) (nempty(stream.kept) && stream.first == moving)

inline tell_landings(p) {
  for (k : 0 .. 1) {
    if
    :: K.is_untold -> K.is_untold = 0; P.back.kept!landed, k, 0
    :: else
    fi
  }
  k = 0
}

inline complete_receive() {
  P.is_open = 0;
  P.receiving++;
  P.stripe[0].is_counted = 0;
  P.stripe[1].is_counted = 0
}

/* The oldest packet may be lost, or its acknowledgement. Either way it is sent again, and a copy is discarded. */
inline carry(stream) {
  if
  :: can_take(stream) && faults > 0 -> faults--; stream.first = lost
  :: stream.first == lost -> stream.first = moving
  :: stream.first == taken -> stream.kept?_, _, _; stream.first = moving
  fi
}

inline acknowledge(stream) {
  if
  :: stream.kept?_, _, _
  :: faults > 0 -> faults--; stream.first = taken
  fi
}

proctype stripe_of(byte p; bit k) {
  bit a;
end:
  do
  :: atomic {  /* Post it, on any rail. */
      K.state == queued && !P.has_aborted && !(K.attempt[0].exists && K.attempt[1].exists) ->
      if :: K.rail = 0 :: K.rail = 1 fi;
      K.epoch = P.known_epoch[K.rail];
      a = K.attempt[0].exists;
      K.attempt[a].exists = 1; K.attempt[a].rail = K.rail; K.attempt[a].epoch = K.epoch; K.attempt[a].message = P.sending;
#ifdef RELEASE_BEFORE_ACK
      K.state = settled;
#else
      K.state = may_land;
#endif
      a = 0
    }
  :: atomic { K.state == queued && P.has_aborted -> K.state = settled; P.writes_started-- }
  :: atomic {  /* It has failed or is overdue, or just seems so. */
      K.state == may_land && !K.has_asked && (faults > 0 || timeout) ->
      faults = (faults > 0 -> faults - 1 : 0);
      K.has_asked = 1;
      P.out.kept!fence, K.rail, K.epoch
    }
  :: atomic {  /* An attempt ends. */
      if :: K.attempt[0].exists :: K.attempt[1].exists -> a = 1 fi;
      if
      :: is_closed[K.attempt[a].rail] -> skip
#ifndef NO_FENCE
      :: K.attempt[a].epoch != epoch[K.attempt[a].rail] -> skip
#endif
      :: else ->
        if
        :: faults > 0 -> faults--
        :: assert(P.is_open && !P.is_freed && P.receiving == K.attempt[a].message);
           assert(!K.is_queued && !K.is_counted);
           K.is_queued = 1;
           K.queued_on = K.attempt[a].rail
        fi
      fi;
      K.attempt[a].exists = 0; K.attempt[a].rail = 0; K.attempt[a].epoch = 0; K.attempt[a].message = 0;
      a = 0
    }
  :: atomic {  /* The receiver reads its completion, unless closing the sink has swallowed that. */
      K.is_queued ->
      if
      :: is_closed[K.queued_on]
      :: K.is_counted = 1; K.is_untold = 1; P.writes_landed++;
         if
         :: P.stripe[0].is_counted + P.stripe[1].is_counted == STRIPES_OF(p) -> complete_receive()
         :: else
         fi
      fi;
      K.is_queued = 0; K.queued_on = 0
    }
  od
}

proctype sender(byte p) {
  mtype type;
  byte x, y, k;
  do
  :: atomic {
      is_quiet && !P.has_aborted && P.sending < MESSAGES_OF(p) ->
      if
      :: P.adverts > P.sending ->
        P.stripe[0].state = queued; P.stripe[1].state = (STRIPES_OF(p) == 2 -> queued : settled);
        P.writes_started = P.writes_started + STRIPES_OF(p)
      :: else -> P.out.kept!eager, P.sending, 0; P.sending++  /* Its advert will be passed over. */
      fi
    }
  :: atomic {
      P.stripe[0].state == settled && P.stripe[1].state == settled ->
      P.stripe[0].state = idle; P.stripe[1].state = idle;
      P.sending = P.sending + !P.has_aborted
    }
  :: atomic { p == 0 && faults > 0 && !P.has_aborted && !P.has_said_bye -> faults--; P.has_aborted = 1 }
  :: atomic {
      is_quiet && !P.has_said_bye && (P.has_aborted || P.sending == MESSAGES_OF(p)) ->
      P.has_said_bye = 1;
      P.out.kept!bye, P.writes_started, 0
    }
  :: atomic {  /* Another connection to the same receiver brings the news first. */
      !P.has_said_bye && (P.known_epoch[0] != epoch[0] || P.known_epoch[1] != epoch[1]) && p == 0 ->
      P.known_epoch[0] = epoch[0]; P.known_epoch[1] = epoch[1]
    }
  :: atomic { carry(P.back) }
  :: atomic {
      can_take(P.back) ->
      P.back.kept?<type, x, y>;
      if
      :: type == advert -> P.adverts = x + 1
      :: type == landed ->
#ifndef RELEASE_BEFORE_ACK
        assert(P.stripe[x].state == may_land);
        P.stripe[x].state = settled; P.stripe[x].has_asked = 0; P.stripe[x].rail = 0; P.stripe[x].epoch = 0
#else
        skip
#endif
      :: type == fenced ->
        P.known_epoch[x] = (y > P.known_epoch[x] -> y : P.known_epoch[x]);
        for (k : 0 .. 1) {
          if
#ifdef IGNORE_EPOCH
          :: K.state == may_land && K.rail == x ->
#else
          :: K.state == may_land && K.rail == x && K.epoch < y ->
#endif
            K.state = queued; K.has_asked = 0; K.rail = 0; K.epoch = 0
          :: else
          fi
        }
      :: type == bye -> P.back.kept?_, _, _; break
      fi;
      type = 0; x = 0; y = 0; k = 0;
      acknowledge(P.back)
    }
  od
}

proctype receiver(byte p) {
  mtype type;
  byte x, y, k;
  do
  :: atomic {
      !P.is_open && P.receiving < MESSAGES_OF(p) ->
      if
      :: P.parked > 0 -> P.parked--; P.receiving++
      :: else -> tell_landings(p); P.is_open = 1; P.back.kept!advert, P.receiving, 0
      fi
    }
  :: atomic { P.stripe[0].is_untold || P.stripe[1].is_untold -> tell_landings(p) }
  :: atomic { carry(P.out) }
  :: atomic {
      can_take(P.out) ->
      P.out.kept?<type, x, y>;
      if
      :: type == eager ->
        assert(x == P.receiving + P.parked);
        if
        :: P.is_open -> assert(!P.stripe[0].is_counted && !P.stripe[1].is_counted); complete_receive()
        :: else -> P.parked++
        fi
      :: type == fence -> is_asked[x] = is_asked[x] || y == epoch[x]
      :: type == bye -> P.has_heard_bye = 1; P.peers_writes = x
      fi;
      type = 0; x = 0; y = 0;
      acknowledge(P.out)
    }
  :: atomic {
      P.has_heard_bye && P.writes_landed == P.peers_writes && P.parked == 0 ->
      assert(P.receiving == MESSAGES_OF(p) || P.has_aborted);
      assert(P.receiving >= P.sending);
      P.is_freed = 1;
      P.back.kept!bye, 0, 0;
      break
    }
  od
}

#define is_queued_on(p, k) (peer[p].stripe[k].is_queued && peer[p].stripe[k].queued_on == r)
#define is_drained (!is_queued_on(0, 0) && !is_queued_on(0, 1) && !is_queued_on(PEERS - 1, 0))

proctype fencer() {
  bit r;
  byte p, k;
end:
  do
  :: atomic {
      if :: is_asked[0] :: is_asked[1] -> r = 1 fi;
#ifndef NO_FENCE
      is_closed[r] = 1
#endif
    }
    atomic {
#ifndef NO_DRAIN
      is_drained ->
#endif
      is_closed[r] = 0; is_asked[r] = 0; epoch[r]++;
      for (p : 0 .. PEERS - 1) {
        if
        :: !P.is_freed ->
#ifndef IGNORE_MASK
          tell_landings(p);
#endif
          P.back.kept!fenced, r, epoch[r]
        :: else
        fi
      }
      r = 0; p = 0
    }
  od
}

init {
  byte p;
  atomic {
    for (p : 0 .. PEERS - 1) { run sender(p); run receiver(p); run stripe_of(p, 0); run stripe_of(p, 1) }
    run fencer()
  }
}
